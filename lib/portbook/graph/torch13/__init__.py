"""What only an MLU needs: torch 1.3's rules and spellings, support levels, the cut and the cost."""
