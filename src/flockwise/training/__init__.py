"""The LightningDataModule, the LightningModule, the training methods and the callbacks."""
