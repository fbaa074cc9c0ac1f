"""Train networks with PyTorch. Each is returned as plain arrays, so scoring needs no torch.

- `layers`: torch twins of the layers, likelihoods and network in `model.network`.
- `loop`: the training loop, its optimiser, and the choice of device.
- `conditional`: the loss and the training of the network behind CWAE, CVAE and CMDN.
- `shallow`: NPSAE's autoencoder.
- `classifier`: the small ensemble that learns from analysts' verdicts.
"""
