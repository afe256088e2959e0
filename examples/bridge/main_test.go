package main

func Example() {
	main()
	// Output:
	// Go appended     shop/orders 0  order-1: tea
	// Go appended     shop/orders 1  order-2: cups
	// Go appended     shop/orders 2  order-3: a kettle
	// Kafka consumed  shop.orders 0  order-1: tea
	// Kafka consumed  shop.orders 1  order-2: cups
	// Kafka consumed  shop.orders 2  order-3: a kettle
	// Go read         shipments   0  order-1: shipped tea
	// Go read         shipments   1  order-2: shipped cups
	// Go read         shipments   2  order-3: shipped a kettle
}
