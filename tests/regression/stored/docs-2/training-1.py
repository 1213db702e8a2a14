import lightning
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger

import flockwise as fw

scenario, method = fw.Mobile(), fw.Dagger()
module = fw.PolicyModule(scenario, fw.Gnn(), method)
data = fw.SwarmDataModule(scenario, method)
trainer = lightning.Trainer(max_epochs=5, logger=CSVLogger("logs"), callbacks=[EarlyStopping("val/cost")])
trainer.fit(module, data)
print(fw.evaluate(module.policy).cost)
policy = fw.load_policy(trainer.checkpoint_callback.best_model_path)
