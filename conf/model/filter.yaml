# One linear delayed filter.
name: filter
