"""The paper's section 5.1: Tables 1 and 2, and Figures 3, 6 and 7."""
