"""Classification of takes, leave-one-subject-out evaluation and its report."""
