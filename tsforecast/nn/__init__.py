"""Plain torch modules, independent of panels, folds and Lightning."""
