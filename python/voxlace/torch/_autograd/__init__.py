"""The autograd Functions through which PyTorch differentiates voxlace's operators."""
