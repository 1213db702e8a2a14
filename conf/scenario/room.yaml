# Navigation by 12 small drones in a room with a pillar, with latency and link loss. The map is in the repository.
name: navigation
map: datasets/room.csv
routing: false  # the policy passes one pillar without a route
dimensions: 3
agents: 12
side: 5.0
height: 2.5
safe_distance: 0.3
max_speed: 1.0
max_acceleration: 2.0
limit: norm
sample_time: 0.02
steps: 1000
latency: 0.1
link_loss: 0.2
stagger: 2.0
