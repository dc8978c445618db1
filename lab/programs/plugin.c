/* plugin.c - a library for swapload. It is built twice, and the two differ only in this name. */

/* Half of its time is its own, and for the other half it is only a frame on the stack. */
void PLUGIN(void (*call_back)(void));

void PLUGIN(void (*call_back)(void))
{
	for (volatile unsigned int i = 0; i < 20000; i++)
		;
	call_back();
}
