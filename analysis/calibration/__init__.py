"""How far to trust a judge: `judges` weighs one against people's labels, by the statistics in `agreement`."""
