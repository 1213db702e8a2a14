name: formation
