class LastStep(fw.Method):
    name = "last_step"

    def losses(self, policy, batch):
        *_, last = fw.rollout(policy, fw.episodes_in(batch))
        yield last.cost().mean()


fw.train(fw.Plan(fw.Mobile(), fw.Gnn(), LastStep(epochs=2)))
