package sigcheck

import "testing"

func TestSelfTestPasses(t *testing.T) {
	if checker, err := NewTested(1 << 20); checker == nil || err != nil {
		t.Fatalf("got %v", err)
	}
}

func TestWrongArithmeticFallsBackToTheStandardLibrary(t *testing.T) {
	right := curveD
	curveD = fraction(1, 3)
	defer func() { curveD = right }()
	checker, err := NewTested(1 << 20)
	if checker != nil || err == nil {
		t.Fatal("the self-test passed on the wrong curve")
	}
	claims := selfTestClaims()
	valid := make([]bool, len(claims))
	checker.Verify(claims, valid)
	for i := range valid {
		if valid[i] != (i%2 == 0) {
			t.Errorf("claim %d: got %v", i, valid[i])
		}
	}
}
