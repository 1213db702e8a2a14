# The mobile task, in which agents must also maintain a safe distance.
name: collision
