# The lab's GNN: delayed graph filters with tanh between them.
name: gnn
