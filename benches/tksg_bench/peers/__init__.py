"""tksg beside the stacks that could be put together from public parts."""
