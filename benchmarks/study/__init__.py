"""What training buys: the stated number over seeds, against judge calls, and RLMF against GRPO."""
