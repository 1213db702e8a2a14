name: gossip
