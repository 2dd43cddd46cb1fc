ALTER TABLE ackline_jobs DROP COLUMN waiting_for, DROP COLUMN held_round;

ALTER TABLE ackline_jobs
  ADD KEY by_stage (stage, type, priority, owner, created_at, status),
  ADD KEY by_due (stage, due_at);
