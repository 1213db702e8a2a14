# Minimise the cost by backpropagation through the simulator.
name: closed_loop
