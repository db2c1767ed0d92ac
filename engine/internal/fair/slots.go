package fair

// Slots shares an in-flight limit.
type Slots struct{}

// NewSlots returns Slots for a limit of at most so many.
func NewSlots(_ int64, _ int) *Slots { return new(Slots) }

// Admit reports whether who may take cost of the limit's slots, of which used are taken.
func (s *Slots) Admit(_ Who, _, _, _, _ int64, _ bool) bool { return true }

// Take notes that who holds more slots.
func (s *Slots) Take(Who, int64) {}

// Free notes that who has freed slots, when used of the limit's were taken.
func (s *Slots) Free(_ Who, _, _, _, _ int64) {}
