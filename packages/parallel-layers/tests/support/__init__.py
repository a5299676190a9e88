"""What the tests share: oracles, sample models, and ranks as threads or processes."""
