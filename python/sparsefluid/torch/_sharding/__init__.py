"""Tables that are sharded over the ranks of a `torch.distributed` group."""
