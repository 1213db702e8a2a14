# Navigation by 20 wheeled robots with a TurtleBot's limits in an office, whose Nav2 map is part of the package.
name: navigation
map: sample:office.yaml
agents: 20
dynamics: unicycle
safe_distance: 0.35
max_speed: 0.26
max_turn_rate: 1.8
max_acceleration: 1.0
limit: norm
sample_time: 0.1
steps: 1800
