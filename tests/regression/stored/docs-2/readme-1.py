import flockwise as fw

scenario = fw.Mobile(agents=500, link_loss=0.3)
policy = fw.load_policy("pretrained:mobile", scenario)
results = [fw.evaluate(one, episodes=20) for one in (policy, fw.classical("consensus", scenario))]
print({result.controller: result.cost for result in results})
fw.plot_costs(results).savefig("cost.png")
