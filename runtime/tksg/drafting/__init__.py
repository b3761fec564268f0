"""From a study's pictures to its checked draft."""
