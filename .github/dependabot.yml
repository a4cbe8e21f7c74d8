version: 2
updates:
  # Each torch or ignite release arrives as a pull request of its own, and so gets a verdict.
  - package-ecosystem: pip
    directory: /workloads
    schedule:
      interval: weekly
    cooldown:
      default-days: 7
    allow:
      - dependency-name: torch
      - dependency-name: pytorch-ignite
  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: monthly
    cooldown:
      default-days: 7
