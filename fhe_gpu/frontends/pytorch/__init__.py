"""PyTorch modules, through torch.export. Importing these modules imports PyTorch."""
