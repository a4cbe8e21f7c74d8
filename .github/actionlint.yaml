paths:
  .github/workflows/*.yml:
    ignore:
      # actionlint does not know "$/", by which a reusable workflow names its own repository.
      - 'specifying action "\$/\." in invalid format'
