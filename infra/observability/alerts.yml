groups:
  - name: fedbus
    rules:
      - alert: JobPaused
        expr: fedbus_jobs{stage="paused"} > 0
        for: 1m
        annotations:
          summary: A job has paused after three failed rounds.
          runbook: docs/runbook.md#jobpaused
      - alert: SuspectMember
        expr: fedbus_suspects > 0
        for: 0m
        annotations:
          summary: A member of a running job looks like a poisoner.
          runbook: docs/runbook.md#suspectmember
      - alert: BudgetLow
        expr: fedbus_budget_left < 1
        for: 0m
        annotations:
          summary: Member {{ $labels.member }} has less than 1 of its cap on epsilon left.
          runbook: docs/runbook.md#budgetlow
      - alert: ConsumerLag
        expr: fedbus_consumer_lag > 1000 or fedbus_ready == 0 or count(count by (role) (fedbus_ready)) < 8
        for: 5m
        annotations:
          summary: A service is behind, not ready or gone.
          runbook: docs/runbook.md#consumerlag
      - alert: CertificateExpiring
        expr: fedbus_certificate_remaining_seconds < 10 * 86400
        for: 1h
        annotations:
          summary: The certificate of {{ $labels.holder }} ends within ten days.
          runbook: docs/runbook.md#certificateexpiring
