package main

func Example() {
	main()
	// Output:
	// booked map[card:[10 20 40] cash:[1 2 4]]; watermark 8; 2 rejected in all
	// booked map[card:[50 60] cash:[5 6]]; watermark 12; 2 rejected in all
}
