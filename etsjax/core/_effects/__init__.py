"""What is solved for directly: recurring profiles, regressors, holidays and the calendar."""
