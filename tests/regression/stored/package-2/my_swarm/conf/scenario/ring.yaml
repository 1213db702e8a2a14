name: ring
