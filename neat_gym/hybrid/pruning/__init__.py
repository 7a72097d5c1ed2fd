"""Making a trained network small, by removing links and retraining it on its own outputs."""
