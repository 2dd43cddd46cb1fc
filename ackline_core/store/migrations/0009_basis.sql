ALTER TABLE ackline_jobs ADD COLUMN basis TEXT;

ALTER TABLE ackline_runs ADD COLUMN basis TEXT;
