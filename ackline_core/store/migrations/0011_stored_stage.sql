ALTER TABLE ackline_jobs
  ADD COLUMN stage       ENUM('time', 'jobs', 'turn', 'limit', 'flight'),
  ADD COLUMN released_at DATETIME(6),
  ADD COLUMN cut_transfers INT UNSIGNED NOT NULL DEFAULT 0;

-- A job was held while held_round equalled send_round. A retry with no held_round waited in a delay queue. It is
-- due at once, and a worker drops the copy that comes from that queue.
UPDATE ackline_jobs SET
  stage = CASE
    WHEN held_round = send_round AND waiting_for IS NOT NULL THEN CONCAT(waiting_for)
    WHEN status = 'retrying' AND held_round IS NULL THEN 'time'
    ELSE 'flight' END,
  released_at = IF(stage = 'flight' AND held_round IS NOT NULL, UTC_TIMESTAMP(6), NULL),
  send_after = IF(stage = 'flight', send_after, NULL),
  run_at = IF(stage = 'time' AND held_round IS NULL, UTC_TIMESTAMP(6), run_at),
  due_at = CASE stage WHEN 'time' THEN run_at WHEN 'flight' THEN NULL ELSE UTC_TIMESTAMP(6) END
WHERE status IN ('queued', 'running', 'retrying');

-- A worker whose clock was ahead may have left these in the future, where they would outrank every newer one.
UPDATE ackline_job_types SET announced_at = LEAST(announced_at, UTC_TIMESTAMP(6));

UPDATE ackline_type_states SET announced_at = LEAST(announced_at, UTC_TIMESTAMP(6));

DELETE FROM ackline_workers;
