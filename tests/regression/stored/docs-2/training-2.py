seeds = [fw.train_or_reuse(fw.Plan(fw.Mobile(), fw.Gnn(), seed=seed)) for seed in (0, 1)]
comparison = fw.compare({"shipped": "pretrained:mobile", "mine": seeds}, scenario=fw.Mobile(latency=0.2))
print(comparison.table[["name", "seeds", "cost", "cost_ci95"]])
