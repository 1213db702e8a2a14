# The agents cover a set of goals, and any agent may take any goal. The safety filter is enabled.
name: assignment
