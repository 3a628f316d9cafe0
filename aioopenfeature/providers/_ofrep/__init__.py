"""The provider for the OpenFeature Remote Evaluation Protocol."""
