"""The default trainer for tables: a search over kinds of term, and a blend of the best."""
