int ks_test_helpers;
