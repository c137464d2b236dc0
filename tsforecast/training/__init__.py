"""One job: a model on one fold with one seed, and its Trainer."""
