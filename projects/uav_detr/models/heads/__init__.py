"""Query selection and prediction heads."""
