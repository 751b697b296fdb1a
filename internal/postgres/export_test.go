package postgres

var (
	MigrateFrom    = migrateFrom
	CheckSupported = checkSupported
	PoolConfig     = poolConfig
)
