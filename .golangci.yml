version: "2"
run:
  build-tags: [synctests, firstrelease, soak]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - usetesting
    - wastedassign
  settings:
    misspell:
      ignore-rules: [cancelled, catalogue]
    nolintlint:
      require-explanation: true
      require-specific: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
