"""All that is fitted on top of the weights: int8 scales, thresholds and the chest check."""
