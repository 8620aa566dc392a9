"""What is done with a trained model: scoring, recommending, evaluating, plots and exports."""
