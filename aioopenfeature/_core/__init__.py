"""The API instance, its clients and the evaluation pipeline."""
