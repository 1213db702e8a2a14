# Each agent moves to its goal among obstacles, with the safety filter enabled.
name: navigation
