-- A replica stores a checkpoint only after its leaves have been committed. A row
-- for a larger size is therefore forged, and would occupy the primary key that the
-- genuine checkpoint of that size will need.
CREATE FUNCTION require_checkpoint_within_tree() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    tree_size bigint;
BEGIN
    EXECUTE format('SELECT first_leaf + leaf_count FROM %I.log_batches ORDER BY first_leaf DESC LIMIT 1', TG_TABLE_SCHEMA) INTO tree_size;
    IF NEW.size NOT BETWEEN 0 AND coalesce(tree_size, 0) THEN
        RAISE EXCEPTION 'a checkpoint cannot be larger than the log' USING ERRCODE = 'insufficient_privilege';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER require_checkpoint_within_tree BEFORE INSERT ON log_checkpoints
    FOR EACH ROW EXECUTE FUNCTION require_checkpoint_within_tree();
