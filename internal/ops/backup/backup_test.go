package backup

import "testing"

func TestNoSecretReachesACommandLine(t *testing.T) {
	for given, want := range map[string]string{
		"postgres://ann:secret@db:6543/evidence?sslmode=verify-full&pool_max_conns=4":         "postgres://ann@db:6543/evidence?sslmode=verify-full",
		"postgresql://db/evidence?password=secret&sslpassword=secret&user=ann":                "postgresql://db/evidence?user=ann",
		"postgres://ann@/postgres?host=/my%20data/run&default_query_exec_mode=exec&port=5432": "postgres://ann@/postgres?host=/my%20data/run&port=5432",
		"postgres://db/evidence?pass%77ord=secret":                                            "postgres://db/evidence",
		"host=db password=secret": "",
	} {
		if got, err := forLibpq(given); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q and %v, want %q", given, got, err, want)
		}
	}
}
