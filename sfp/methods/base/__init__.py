"""What methods are built on: their base classes, a run's task, and the steps that they share."""
