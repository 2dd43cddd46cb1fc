"""What a ranking must know of each scoring metric: which direction is better, and what its value depends on."""

HIGHER_IS_BETTER: dict[str, bool] = {
    "accuracy": True, "balanced_accuracy": True, "mcc": True, "quadratic_kappa": True,
    "precision": True, "precision_macro": True, "precision_micro": True, "precision_weighted": True,
    "recall": True, "recall_macro": True, "recall_micro": True, "recall_weighted": True,
    "f1": True, "f1_macro": True, "f1_micro": True, "f1_weighted": True,
    "roc_auc": True, "average_precision": True, "r2": True, "pearson": True,
    "log_loss": False, "rmse": False, "mae": False,
}  # fmt: skip

USE_A_POSITIVE_CLASS = {"precision", "recall", "f1", "roc_auc", "average_precision", "log_loss"}
