"""What methods on a network share: masks, optimisers and the training loop."""
